"""CATER: a watermark in an API's answers, which passes to a model that is trained on them."""
