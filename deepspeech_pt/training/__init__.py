"""The trainer, its resumable state, and the runs of ds-train and ds-pretrain."""
