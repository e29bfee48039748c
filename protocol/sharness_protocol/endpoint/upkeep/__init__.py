"""Keeping an identity through lost stores and changed keys, and forgetting on purpose."""
