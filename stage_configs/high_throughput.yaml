# A second front-end process, for hundreds of streams.
api-server-count: 2
disable-uvicorn-access-log: true
