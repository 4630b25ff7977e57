package intake

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/text/plainjson"
)

// maxText is the largest body that is sure to fit a Lambda's answer when escaped.
const maxText = 1 << 20

// A gatewayRequest is an HTTP request from a Function URL or API Gateway, in payload
// format 1.0 (REST) or 2.0.
type gatewayRequest struct{ event, context gjson.Result }

func parseGatewayRequest(payload []byte) (g gatewayRequest, ok bool) {
	event := gjson.ParseBytes(payload)
	g = gatewayRequest{event: event, context: event.Get("requestContext")}
	return g, g.context.IsObject() && g.method() != ""
}

func (g gatewayRequest) method() string {
	return cmp.Or(g.context.Get("http.method").Str, g.event.Get("httpMethod").Str)
}

func (g gatewayRequest) path() string {
	return cmp.Or(g.event.Get("rawPath").Str, g.event.Get("path").Str)
}

var apiRoot = regexp.MustCompile(`/v1/(jobs|calls|permits|uploads|content-types)(/|$)`)

// splitBase splits off a stage or a custom domain's base path.
func splitBase(path string) (base, rest string) {
	at := apiRoot.FindStringIndex(path)
	if at != nil {
		return path[:at[0]], path[at[0]:]
	}
	return "", path
}

func (g gatewayRequest) body() ([]byte, error) {
	body := g.event.Get("body").Str
	if g.event.Get("isBase64Encoded").Bool() {
		return base64.StdEncoding.DecodeString(body)
	}
	return []byte(body), nil
}

// fields returns format 1.0's lists of values if it has them, and else the single values.
func (g gatewayRequest) fields(lists, singles string) map[string][]string {
	object := g.event.Get(lists)
	if !object.IsObject() {
		object = g.event.Get(singles)
	}
	fields := map[string][]string{}
	for name, values := range object.Map() {
		for _, value := range values.Array() {
			fields[name] = append(fields[name], value.String())
		}
	}
	return fields
}

func (g gatewayRequest) httpRequest(ctx context.Context) (*http.Request, error) {
	body, err := g.body()
	if err != nil {
		return nil, err
	}
	sender := cmp.Or(g.context.Get("authorizer.iam.userArn").Str, g.context.Get("identity.userArn").Str)
	ctx = context.WithValue(ctx, senderKey{}, sender)
	r, err := http.NewRequestWithContext(ctx, g.method(), "/", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}

	_, r.URL.Path = splitBase(g.path())
	decoded, err := url.PathUnescape(r.URL.Path)
	if err == nil { // otherwise the gateway has decoded it already
		r.URL.Path = decoded
	}
	query := url.Values(g.fields("multiValueQueryStringParameters", "queryStringParameters"))
	r.URL.RawQuery = cmp.Or(g.event.Get("rawQueryString").Str, query.Encode())

	for name, values := range g.fields("multiValueHeaders", "headers") {
		r.Header[http.CanonicalHeaderKey(name)] = values
	}
	// Who may call, and from which origins, is the gateway's decision.
	r.Header.Del("Origin")
	r.Header.Del("Sec-Fetch-Site")
	r.Host = r.Header.Get("Host")
	sourceIP := cmp.Or(g.context.Get("http.sourceIp").Str, g.context.Get("identity.sourceIp").Str)
	r.RemoteAddr = net.JoinHostPort(sourceIP, "0")
	return r, nil
}

// serve has api answer the request. The result has only the fields that both payload
// formats share.
func (g gatewayRequest) serve(ctx context.Context, api http.Handler) ([]byte, error) {
	r, err := g.httpRequest(ctx)
	if err != nil {
		return nil, err
	}
	response := serveBuffered(api, r)

	location := response.header.Get("Location")
	if strings.HasPrefix(location, "/") {
		// Only the request's context has a REST API's stage.
		base, _ := splitBase(cmp.Or(g.context.Get("path").Str, g.path()))
		response.header.Set("Location", base+location)
	}
	response.header.Del("Content-Length")
	headers := map[string]string{}
	for name, values := range response.header {
		headers[name] = strings.Join(values, ", ")
	}

	// A REST API passes base64 on undecoded unless it is set up for binary types. So
	// base64 is used only in format 2.0, for a body that escaping could push past the limit.
	body := response.body.String()
	useBase64 := len(body) > maxText && g.event.Get("rawPath").Exists()
	if useBase64 {
		body = base64.StdEncoding.EncodeToString(response.body.Bytes())
	}
	var out bytes.Buffer
	err = plainjson.NewEncoder(&out).Encode(map[string]any{
		"statusCode":      response.status,
		"headers":         headers,
		"body":            body,
		"isBase64Encoded": useBase64,
	})
	return out.Bytes(), err
}
