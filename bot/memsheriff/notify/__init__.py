"""What memsheriff tells people, each as one message that is kept up to date."""
