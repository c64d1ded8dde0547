"""Pretrained models on real input: the same bits as plain, and how much is planned."""
