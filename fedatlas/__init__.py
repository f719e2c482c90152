"""FedAtlas: federated graph learning for unlike sites."""
