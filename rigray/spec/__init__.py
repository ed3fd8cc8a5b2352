"""What a topology is made of: the specs that authors write, and the revisions and plans made from them."""
