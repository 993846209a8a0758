"""A server with the real front end and scheduler, whose worker only takes as long as a card would.

It shows what the API's event loop and the scheduler can do, on a machine with no GPU.
"""
