"""What a watermark says: rules, triggers, codes and the samples that it is trained on."""
