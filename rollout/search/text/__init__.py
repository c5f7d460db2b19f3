"""The text of web pages, PDFs and Word documents."""
