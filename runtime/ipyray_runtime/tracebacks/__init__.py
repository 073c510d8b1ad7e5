"""A worker's exception as data, so that the kernel can raise it again."""
