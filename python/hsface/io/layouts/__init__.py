"""One module for each way in which a labelled set is laid out."""
