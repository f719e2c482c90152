"""The two ways to drive the same ServerApp and ClientApp."""
