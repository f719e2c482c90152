"""What a site does with a saved model: scores, reasons, checks of new files, and the model card."""
