package credential

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/config"
)

// A requestStyle is one way to write a token request. The zero value is that of
// RFC 6749: a form, with the client's id and secret form-encoded in basic
// authentication.
type requestStyle struct {
	// InBody puts the client's id and secret among the other fields.
	InBody bool `json:"in_body,omitempty"`
	// PlainBasic leaves them unescaped in basic authentication.
	PlainBasic bool `json:"plain_basic,omitempty"`
	JSON       bool `json:"json,omitempty"`
}

// styles lists the ways to write the request, starting with the one that worked for last.
func (g *grant) styles(last token) []requestStyle {
	clientStyles := []requestStyle{{}}
	pair := g.clientID + g.clientSecret
	if url.QueryEscape(pair) != pair {
		clientStyles = append(clientStyles, requestStyle{PlainBasic: true})
	}
	if g.clientSecret == "" {
		clientStyles = slices.Insert(clientStyles, 0, requestStyle{InBody: true})
	} else {
		clientStyles = append(clientStyles, requestStyle{InBody: true})
	}

	formats := g.formats
	if len(formats) == 0 {
		formats = []config.RequestFormat{config.FormRequest}
	}
	var styles []requestStyle
	for _, format := range formats {
		for _, style := range clientStyles {
			style.JSON = format == config.JSONRequest
			styles = append(styles, style)
		}
	}
	i := slices.Index(styles, last.requestStyle)
	if i > 0 && last.LockNumber > 0 {
		styles = slices.Delete(styles, i, i+1)
		styles = slices.Insert(styles, 0, last.requestStyle)
	}
	return styles
}

// requestToken requests the token that follows last, and returns the style that it used.
//
// Endpoints differ in how the client must prove who it is, so it tries each style in
// turn. It goes on only after a clear refusal that may be about the style: after a
// timeout, say, another request might spend a rotating token twice. That, and rescuing
// a rotated token from a reply that is otherwise unreadable, is why golang.org/x/oauth2
// is not used.
func (g *grant) requestToken(ctx context.Context, client *http.Client, last token) (tokenReply, requestStyle) {
	refresh := cmp.Or(last.Refresh, g.firstRefreshToken)
	var first tokenReply
	for i, style := range g.styles(last) {
		began := time.Now()
		reply := g.send(ctx, client, refresh, style)
		if !reply.mayBeAboutStyle() {
			return reply, style
		}
		if i == 0 {
			first = reply
		}
		if g.clientSecret == "" && reply.status != http.StatusUnauthorized {
			break // a client with no secret uses basic authentication only on demand
		}
		deadline, ok := ctx.Deadline()
		if ok && time.Until(deadline) < time.Since(began) {
			break // the next reply would come after the deadline
		}
	}
	return first, last.requestStyle
}

func (g *grant) send(ctx context.Context, client *http.Client, refresh string, style requestStyle) tokenReply {
	req, err := g.newRequest(ctx, refresh, style)
	if err != nil {
		return tokenReply{err: err}
	}
	resp, err := client.Do(req)
	if err != nil {
		return tokenReply{err: err}
	}
	defer resp.Body.Close()
	body, err := readTokenBody(resp.Body)
	return parseTokenReply(resp.StatusCode, resp.Header, body, err)
}

func (g *grant) newRequest(ctx context.Context, refresh string, style requestStyle) (*http.Request, error) {
	contentType, body := encodeFields(g.fields(refresh, style), style)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, g.tokenURL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, g.header)
	req.Header.Set("Content-Type", contentType)
	switch {
	case style.InBody: // the id and secret are among the fields
	case style.PlainBasic:
		req.SetBasicAuth(g.clientID, g.clientSecret)
	default:
		req.SetBasicAuth(url.QueryEscape(g.clientID), url.QueryEscape(g.clientSecret))
	}
	return req, nil
}

func (g *grant) fields(refresh string, style requestStyle) url.Values {
	fields := url.Values{}
	if refresh != "" {
		fields.Set("grant_type", "refresh_token")
		fields.Set("refresh_token", refresh)
	} else {
		fields.Set("grant_type", "client_credentials")
		if len(g.scopes) > 0 {
			fields.Set("scope", strings.Join(g.scopes, " "))
		}
		maps.Copy(fields, g.params) // which may name a provider's own grant_type
	}
	if style.InBody {
		fields.Set("client_id", g.clientID)
		if g.clientSecret != "" {
			fields.Set("client_secret", g.clientSecret)
		}
	}
	return fields
}

func encodeFields(fields url.Values, style requestStyle) (contentType string, body []byte) {
	if !style.JSON {
		return "application/x-www-form-urlencoded", []byte(fields.Encode())
	}
	object := make(map[string]string, len(fields))
	for name := range fields {
		object[name] = fields.Get(name)
	}
	body, _ = json.Marshal(object) // strings always encode
	return "application/json", body
}
