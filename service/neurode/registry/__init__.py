"""The model registry: versions, their stored format, publishing, import and export."""
