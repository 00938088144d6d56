"""From folders, archives, manifests and lists to entries: the images, with what is known about them."""
