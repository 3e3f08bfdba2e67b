"""Google's REST APIs, transcoded to and from the gRPC methods by the rules of `google.api.http`."""
