# A second front-end process, for hundreds of streams or for compressed formats.
api-server-count: 2
disable-uvicorn-access-log: true
