package job

import (
	"cmp"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// URL returns where the job's call goes: base's path and query, each followed
// by the job's. A job cannot set a parameter that base has, since that may be
// a credential. The error is of type *Error, and never repeats base.
func (j *Job) URL(base *url.URL) (*url.URL, error) {
	if err := checkPath(j.Path); err != nil {
		return nil, errorf("path", "%v", err)
	}

	path, query, _ := strings.Cut(j.Path, "?")
	target := *base
	target.Fragment = ""
	target.RawFragment = ""
	if path != "" {
		target.RawPath = strings.TrimRight(base.EscapedPath(), "/") + "/" + escape(strings.TrimPrefix(path, "/"))
		target.Path = Unescape(target.RawPath)
	}

	var pairs []string
	if query != "" {
		pairs = strings.Split(escape(query), "&")
	}
	for _, p := range j.Query {
		pairs = append(pairs, Escape(p.Name)+"="+Escape(p.Value))
	}
	if base.RawQuery != "" {
		fixed := base.Query()
		for _, pair := range pairs {
			name, _, _ := strings.Cut(pair, "=")
			name = Unescape(name)
			if fixed.Has(name) {
				return nil, errorf("query."+excerpt(name), "is set by the API's url, and a job cannot change it")
			}
		}
		pairs = append([]string{base.RawQuery}, pairs...)
	}
	target.RawQuery = strings.Join(pairs, "&")
	return &target, nil
}

// Under reports whether u has base's scheme, host and port, and a path that is
// base's or lies below it.
func Under(base, u *url.URL) bool {
	sameOrigin := strings.EqualFold(u.Scheme, base.Scheme) &&
		strings.EqualFold(u.Hostname(), base.Hostname()) &&
		port(u) == port(base)
	otherUser := u.User != nil && u.User.String() != base.User.String()
	if !sameOrigin || otherUser || u.Opaque != "" {
		return false
	}
	rest, ok := strings.CutPrefix(u.EscapedPath(), strings.TrimRight(base.EscapedPath(), "/"))
	atSegment := rest == "" || rest[0] == '/'
	if !ok || !atSegment {
		return false
	}
	_, err := normalizePath(rest)
	return err == nil
}

func port(u *url.URL) string {
	if strings.EqualFold(u.Scheme, "https") {
		return cmp.Or(u.Port(), "443")
	}
	return cmp.Or(u.Port(), "80")
}

// escapedAt returns the byte that a %XX at s[i] stands for.
func escapedAt(s string, i int) (b byte, ok bool) {
	if s[i] != '%' || i+3 > len(s) {
		return 0, false
	}
	value, err := strconv.ParseUint(s[i+1:i+3], 16, 8)
	return byte(value), err == nil
}

// Unescape decodes each %XX. Unlike [url.PathUnescape] it leaves any other percent sign
// alone, as lenient servers do.
func Unescape(s string) string {
	if !strings.Contains(s, "%") {
		return s
	}
	out := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		b, ok := escapedAt(s, i)
		if ok {
			i += 2
		} else {
			b = s[i]
		}
		out = append(out, b)
	}
	return string(out)
}

// escape encodes what cannot stand in a URL. Unlike [url.PathEscape] it keeps slashes,
// and each %XX as it is.
func escape(s string) string {
	out := make([]byte, 0, len(s))
	for i := range len(s) {
		_, escaped := escapedAt(s, i)
		if escaped || isAlphanumeric(rune(s[i])) || strings.IndexByte("-._~!$&'()*+,;=:@/?[]", s[i]) >= 0 {
			out = append(out, s[i])
		} else {
			out = fmt.Appendf(out, "%%%02X", s[i])
		}
	}
	return string(out)
}

// Escape encodes text so that it is one path segment or one query value.
func Escape(text string) string {
	// Every server reads %20 as a space; not all read + as one.
	return strings.ReplaceAll(url.QueryEscape(text), "+", "%20")
}
