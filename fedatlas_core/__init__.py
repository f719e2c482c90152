"""What the ServerApp and the ClientApp both stand on."""
