"""Heavy work in detached processes, so that it outlives a click, a closed tab or the app itself."""
