"""The item review as one page for the owner."""
