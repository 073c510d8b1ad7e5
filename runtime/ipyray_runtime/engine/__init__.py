"""Every call into Ray. Private Ray APIs are used only by the private_* modules."""
