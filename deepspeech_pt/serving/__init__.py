"""HTTP, WebSocket and Wyoming around one model, and the web page."""
