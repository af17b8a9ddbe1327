"""Proposers turn screening rows into ordered candidates.

They never see a test row, so a fault here can cost earliness but never validity.
"""
