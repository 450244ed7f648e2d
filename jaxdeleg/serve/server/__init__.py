"""`jaxdeleg serve`: a policy behind OpenAI's chat API. It needs the extra `live`."""
