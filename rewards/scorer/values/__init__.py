"""Reading a cell as the text, number or date that it is."""
