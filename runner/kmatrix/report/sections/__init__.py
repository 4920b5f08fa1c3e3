"""What a report says, as paragraphs and tables that belong to no one format."""
