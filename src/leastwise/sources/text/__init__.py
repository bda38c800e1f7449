"""Tables saved as text or as workbooks, in which every cell has to be read before it has a type."""
