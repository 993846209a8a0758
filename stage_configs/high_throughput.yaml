# For hundreds of requests a second, where a log line for each costs an API worker time.
disable-uvicorn-access-log: true
