"""A saved model at a site that it was not trained on."""
