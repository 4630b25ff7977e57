//go:build unix

package rig

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"path"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tidwall/gjson"
)

// A proxy sits in front of moto. It records who uses what, and passes DynamoDB
// requests on one at a time, since moto's conditional writes are not atomic.
type proxy struct {
	moto      string // host and port
	transport http.Transport

	table     sync.Mutex
	tableDown atomic.Bool

	mu   sync.Mutex
	uses map[Use]int
}

// credential finds the access key and the service in a signature.
var credential = regexp.MustCompile(`([^=/ ]+)/\d{8}/[^/]+/([^/]+)/aws4_request`)

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	signature := r.Header.Get("Authorization") + r.URL.Query().Get("X-Amz-Credential")
	signed := credential.FindStringSubmatch(signature)
	if err != nil || signed == nil {
		http.Error(w, "the request is cut short or not signed", http.StatusForbidden)
		return
	}
	role := Role(signed[1])
	service := signed[2]
	p.mu.Lock()
	action, resource := describe(service, r, gjson.ParseBytes(body))
	p.uses[Use{Role: role, Action: action, Resource: resource}]++
	p.mu.Unlock()

	if service == "dynamodb" {
		if p.tableDown.Load() && role != tester {
			panic(http.ErrAbortHandler) // closes the connection
		}
		p.table.Lock()
		defer p.table.Unlock()
	}
	// A caller that dies must not release the lock while moto is still at work.
	out := r.Clone(context.WithoutCancel(r.Context()))
	out.RequestURI = ""
	out.URL.Scheme = "http"
	out.URL.Host = p.moto
	out.Body = io.NopCloser(bytes.NewReader(body))
	out.ContentLength = int64(len(body))
	out.TransferEncoding = nil
	out.Header.Del("Expect")
	if len(body) == 0 {
		out.Body = http.NoBody
	}
	response, err := p.transport.RoundTrip(out)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer response.Body.Close()
	maps.Copy(w.Header(), response.Header)
	w.Header().Del("Connection")
	w.WriteHeader(response.StatusCode)
	_, _ = io.Copy(w, response.Body)
}

// describe names a request's action and resource as IAM does. What it does not
// know gets the resource "*", which no role of ours allows.
func describe(service string, r *http.Request, in gjson.Result) (action, resource string) {
	operation := strings.TrimPrefix(path.Ext(r.Header.Get("X-Amz-Target")), ".")
	resource = "*"
	switch service {
	case "dynamodb":
		resource = arn(service, "table/"+in.Get("TableName").Str+in.Get("RequestItems.@keys.0").Str)
		index := in.Get("IndexName").Str
		if index != "" {
			resource += "/index/" + index
		}
	case "sqs":
		operation = strings.TrimSuffix(operation, "Batch")
		resource = arn(service, path.Base(in.Get("QueueUrl").Str))
	case "s3":
		operation = r.Method[:1] + strings.ToLower(r.Method[1:]) + "Object"
		resource = "arn:aws:s3:::" + r.URL.Path[1:]
	case "ssm":
		resource = arn(service, "parameter/"+strings.TrimPrefix(in.Get("Name").Str, "/"))
	case "secretsmanager":
		resource = in.Get("SecretId").Str
		if !strings.HasPrefix(resource, "arn:") {
			resource = arn(service, "secret:"+resource+"-AbCdEf")
		}
	case "events":
		resource = in.Get("Entries.0.EventBusName").Str
		if !strings.HasPrefix(resource, "arn:") {
			resource = arn(service, "event-bus/"+resource)
		}
	case "states":
		resource = arn(service, "stateMachine:of-the-task")
	}
	return service + ":" + operation, resource
}
