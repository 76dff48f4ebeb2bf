"""What every service process needs: settings, gRPC, logs and a copy of the cluster."""
