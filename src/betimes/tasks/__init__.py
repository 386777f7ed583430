"""Defining tasks: their options, arguments and schedules."""
