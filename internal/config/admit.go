package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/secret"
)

// Admit returns a job's API, or refuses with a *job.Error a job that this
// configuration could never send. It changes nothing but an empty j.API, which
// it fills in if there is only one. It does not repeat [job.Job.Check].
func (c *Config) Admit(j *job.Job) (*API, error) {
	a, err := c.AdmitPermit(j)
	if err != nil {
		return nil, err
	}
	if err := a.admitKeyless(j); err != nil {
		return nil, err
	}
	if err := a.admitBody(j); err != nil {
		return nil, err
	}
	return a, nil
}

// AdmitPermit is [Config.Admit] for a call that its caller will make, with a
// tenant's header and a body of its own.
func (c *Config) AdmitPermit(j *job.Job) (*API, error) {
	a, err := c.Find(j.API)
	if err != nil {
		return nil, err
	}
	j.API = a.Name
	for _, check := range [...]func(*API, *job.Job) error{
		(*API).admitKey, (*API).admitHeaders, (*API).admitQuery, (*API).admitCosts,
	} {
		if err := check(a, j); err != nil {
			return nil, err
		}
	}
	for _, name := range j.Notify {
		if _, ok := c.Targets[name]; !ok {
			return nil, refuse("notify", "%s", unknown("target", name, c.Targets))
		}
	}
	return a, nil
}

func refuse(field, format string, args ...any) error {
	return &job.Error{Field: field, Message: fmt.Sprintf(format, args...)}
}

// Find returns the API of that name, or for no name the only one there is. The
// error is a *job.Error.
func (c *Config) Find(name string) (*API, error) {
	if name == "" && len(c.APIs) == 1 {
		for _, only := range c.APIs {
			return only, nil
		}
	}
	if a, ok := c.APIs[name]; ok {
		return a, nil
	}
	if name == "" {
		return nil, refuse("api", "%s", c.whichAPI())
	}
	return nil, refuse("api", "%s", unknown("API", name, c.APIs))
}

func (c *Config) whichAPI() string {
	return "is required where there are several APIs: " + strings.Join(slices.Sorted(maps.Keys(c.APIs)), ", ")
}

func (a *API) admitKey(j *job.Job) error {
	if a.KeyHeader != "" && j.Key != "" {
		// A server trims a header, and would see one tenant where Sluice counts two.
		if strings.TrimSpace(j.Key) != j.Key || job.CheckHeader("Key", j.Key) != nil {
			return refuse("key", "goes in the header %s, so it cannot start or end with a space or hold a control character", a.KeyHeader)
		}
	}
	if slices.ContainsFunc(a.SecretTexts(), secret.PerKey) {
		if err := secret.CheckKey(j.Key); err != nil {
			return refuse("key", "%v", err)
		}
	}
	return nil
}

func (a *API) admitHeaders(j *job.Job) error {
	var first, why string // by name, so that the same job always gets the same error
	for name := range j.Headers {
		reason := a.reserves(name)
		if reason != "" && (first == "" || name < first) {
			first = name
			why = reason
		}
	}
	if first == "" {
		return nil
	}
	return refuse("headers."+first, "a job cannot set this header: %s", why)
}

// reserves says why a header is not a job's to set, if it is not.
func (a *API) reserves(name string) string {
	switch {
	case sameHeader(name, a.Auth.header()):
		return "it carries the API's credentials"
	case sameHeader(name, a.KeyHeader):
		return "it carries the job's key"
	}
	for configured, value := range a.Headers {
		if sameHeader(name, configured) && secret.Has(value) {
			return "the configuration puts a secret in it"
		}
	}
	return ""
}

// sameHeader reads "_" as "-", as gateways in the CGI tradition do.
func sameHeader(a, b string) bool {
	return len(a) == len(b) && strings.EqualFold(strings.ReplaceAll(a, "_", "-"), strings.ReplaceAll(b, "_", "-"))
}

// admitQuery looks at the query both where it is a field and where it follows the path.
func (a *API) admitQuery(j *job.Job) error {
	if a.URL != nil && a.URL.RawQuery != "" {
		if _, err := j.URL(a.URL); err != nil {
			return err
		}
	}
	if a.Auth == (Auth{}) {
		return nil
	}
	for _, p := range j.Query {
		if a.Auth.ownsParam(p.Name) {
			return refuse("query."+p.Name, "a job cannot set this parameter: it would replace the API's credentials")
		}
	}
	_, query, _ := strings.Cut(j.Path, "?")
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
		name, _, _ := strings.Cut(pair, "=")
		if a.Auth.ownsParam(decode(name)) {
			return refuse("path", "a job cannot set the parameter %s: it would replace the API's credentials", decode(name))
		}
	}
	return nil
}

// ownsParam reports whether a server might take a query parameter for the credentials.
func (a *Auth) ownsParam(name string) bool {
	if a.APIKey == nil {
		// RFC 6750 lets a bearer token go in the query.
		return a.Basic == nil && strings.EqualFold(name, "access_token")
	}
	// PHP and Rails read "key[]" as the parameter "key".
	array, _, _ := strings.Cut(strings.Trim(name, " +"), "[")
	return a.APIKey.Query != "" && (strings.EqualFold(name, a.APIKey.Query) || strings.EqualFold(array, a.APIKey.Query))
}

func (a *API) admitCosts(j *job.Job) error {
	for l := range a.costLimits(j.Key) {
		if !Covers(l.Match, methodOf(j), j.Path) {
			continue
		}
		amount, declared := j.Cost[l.Counts]
		_, estimated := a.estimates[l.Counts]
		if !declared && !estimated && !costsOne(l.Counts, j) {
			return refuse("cost", "the limit %s needs %s", l, missingCost(l.Counts, j))
		}
		quota := l.Quota(j.Urgent)
		switch {
		case amount > l.Capacity():
			return refuse("cost", "%d is more than the limit %s ever allows at once, which is %d", amount, l, l.Capacity())
		case amount > quota:
			return refuse("cost", "%d is more than the %d that the limit %s leaves for jobs without high priority", amount, quota, l)
		}
	}
	return nil
}

// costsOne reports whether the job states no cost at all where a plain one is
// counted. It then weighs as one call. No such guess would do for a named cost.
func costsOne(name string, j *job.Job) bool { return name == "cost" && len(j.Cost) == 0 }

func missingCost(name string, j *job.Job) string {
	need := fmt.Sprintf(`"cost": {%q: N}`, name)
	if name == "cost" {
		need = `"cost": N`
	}
	given := slices.Sorted(maps.Keys(j.Cost))
	switch {
	case len(given) == 0:
		return need + " in the job, or an estimate in the configuration"
	case slices.Equal(given, []string{"cost"}):
		return need + ", not a bare number"
	default:
		return fmt.Sprintf("%s, and the job has only %q", need, strings.Join(given, ", "))
	}
}
