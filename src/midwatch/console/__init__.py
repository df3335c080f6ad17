"""The web pages of both processes. Each page is whole HTML; scripts only keep it current."""
