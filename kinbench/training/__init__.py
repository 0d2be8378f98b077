"""The one trainer, and the samplers that methods choose from."""
