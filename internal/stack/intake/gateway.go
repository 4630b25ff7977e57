package intake

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	// directSender stands for all who invoke the function, since Lambda does not name them.
	directSender = "invoke"
	// maxText is the largest body that is sure to fit a Lambda's answer when escaped.
	maxText = 1 << 20
)

type senderKey struct{}

// Sender returns the ARN that signed a request, "invoke" for a direct invoke, or "".
func Sender(r *http.Request) string {
	sender, _ := r.Context().Value(senderKey{}).(string)
	return sender
}

// A gateway is an HTTP request from a Function URL or API Gateway, in payload
// format 1.0 (REST) or 2.0.
type gateway struct{ event, context gjson.Result }

func gatewayOf(payload []byte) (gateway, bool) {
	g := gateway{event: gjson.ParseBytes(payload)}
	g.context = g.event.Get("requestContext")
	return g, g.context.IsObject() && g.method() != ""
}

func (g gateway) method() string {
	return cmp.Or(g.context.Get("http.method").Str, g.event.Get("httpMethod").Str)
}

func (g gateway) path() string { return cmp.Or(g.event.Get("rawPath").Str, g.event.Get("path").Str) }

var apiRoot = regexp.MustCompile(`/v1/(jobs|calls|permits|uploads|content-types)(/|$)`)

// splitBase splits off a stage or a custom domain's base path.
func splitBase(path string) (base, rest string) {
	at := apiRoot.FindStringIndex(path)
	if at != nil {
		return path[:at[0]], path[at[0]:]
	}
	return "", path
}

func (g gateway) body() ([]byte, error) {
	body := g.event.Get("body").Str
	if g.event.Get("isBase64Encoded").Bool() {
		return base64.StdEncoding.DecodeString(body)
	}
	return []byte(body), nil
}

// fields returns format 1.0's lists of values if it has them, and else the single values.
func (g gateway) fields(lists, singles string) map[string][]string {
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

func (g gateway) request(ctx context.Context) (*http.Request, error) {
	body, err := g.body()
	if err != nil {
		return nil, err
	}
	sender := cmp.Or(g.context.Get("authorizer.iam.userArn").Str, g.context.Get("identity.userArn").Str)
	r, err := http.NewRequestWithContext(context.WithValue(ctx, senderKey{}, sender), g.method(), "/", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	_, r.URL.Path = splitBase(g.path())
	if decoded, err := url.PathUnescape(r.URL.Path); err == nil { // else the gateway has decoded it
		r.URL.Path = decoded
	}
	r.URL.RawQuery = cmp.Or(g.event.Get("rawQueryString").Str,
		url.Values(g.fields("multiValueQueryStringParameters", "queryStringParameters")).Encode())
	for name, values := range g.fields("multiValueHeaders", "headers") {
		r.Header[http.CanonicalHeaderKey(name)] = values
	}
	// Who may call, and from which origins, is the gateway's decision.
	r.Header.Del("Origin")
	r.Header.Del("Sec-Fetch-Site")
	r.Host = r.Header.Get("Host")
	r.RemoteAddr = net.JoinHostPort(cmp.Or(g.context.Get("http.sourceIp").Str, g.context.Get("identity.sourceIp").Str), "0")
	return r, nil
}

// answer has the fields that both formats share.
func (g gateway) answer(ctx context.Context, api http.Handler) ([]byte, error) {
	r, err := g.request(ctx)
	if err != nil {
		return nil, err
	}
	w := record(api, r)
	location := w.header.Get("Location")
	if strings.HasPrefix(location, "/") {
		// Only the request's context has a REST API's stage.
		base, _ := splitBase(cmp.Or(g.context.Get("path").Str, g.path()))
		w.header.Set("Location", base+location)
	}
	w.header.Del("Content-Length")
	headers := map[string]string{}
	for name, values := range w.header {
		headers[name] = strings.Join(values, ", ")
	}
	// A REST API passes base64 on as it is unless set up for binary types, so
	// that is kept for what escaping could push past the limit.
	body, encoded := w.body.String(), w.body.Len() > maxText && g.event.Get("rawPath").Exists()
	if encoded {
		body = base64.StdEncoding.EncodeToString(w.body.Bytes())
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err = encoder.Encode(map[string]any{"statusCode": w.status, "headers": headers, "body": body, "isBase64Encoded": encoded})
	return out.Bytes(), err
}

// A recording is a handler's answer.
type recording struct {
	status int
	header http.Header
	body   bytes.Buffer
}

func record(h http.Handler, r *http.Request) *recording {
	w := &recording{status: http.StatusOK, header: http.Header{}}
	h.ServeHTTP(w, r)
	return w
}

func (w *recording) Header() http.Header         { return w.header }
func (w *recording) WriteHeader(status int)      { w.status = status }
func (w *recording) Write(p []byte) (int, error) { return w.body.Write(p) }
