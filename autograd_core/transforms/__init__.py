"""Function transforms (derivatives, `vmap` and `checkpoint`), and `Function`, for custom ops."""
