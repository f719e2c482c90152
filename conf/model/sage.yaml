name: sage
