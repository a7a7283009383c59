"""Turns a program into code for a platform."""
