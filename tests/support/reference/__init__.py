"""A scheduler that takes one pod at a time and looks at one node at a time.

It is slow, keeps no counts, and shares only decoding, admission and the reading of profiles with
the product. tests/framework/test_reference.py holds it to kube-scheduler's recorded decisions.
"""
