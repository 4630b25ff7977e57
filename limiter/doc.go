// Package limiter keeps calls within rate limits, in one process or across many.
//
// A [Limiter] holds several limits and a bound on concurrency for each key, and
// grants a [Permit] under all of them or none. [Limiter.Allow] answers at once,
// [Limiter.Wait] waits, and a [Transport] does the waiting for any http.Client.
//
// Limits are kept in memory unless [Config.Store] is set. Each shared store has
// a package of its own, redisstore or dynamostore, so a program links only the
// client that it uses. The package httplimit limits the requests that a server
// receives.
package limiter

// To read the code, start with limiter.go, which decides a request, and wait.go, which
// queues the callers that are refused. transport.go is the way into the HTTP side.
//
// The engine uses the same stores, but through internal/permit. The two are kept apart so
// that this package can decide without allocating, and links no YAML parser.
