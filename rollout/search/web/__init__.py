"""Search services and web pages."""
