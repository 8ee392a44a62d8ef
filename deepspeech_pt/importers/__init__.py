"""From other people's corpora to manifests."""
