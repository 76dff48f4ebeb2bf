"""Who may call what: certificates, tokens, and the check in front of every gRPC server."""
