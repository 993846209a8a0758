# For voice agents: a small batch keeps every step short, and first audio is a step or two away.
max-num-seqs: 32
# A step reads at most this much of a new prompt, so a long clip holds up no stream for long.
max-num-batched-tokens: 512
# Past this, a caller gets 503 at once and can try another replica, instead of waiting in a queue.
max-num-queued-reqs: 40
disable-uvicorn-access-log: true
