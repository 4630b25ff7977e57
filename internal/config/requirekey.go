package config

import "github.com/sluice/sluice/internal/job"

// A keyRequirement is the setting require_key.
type keyRequirement struct {
	on bool
	// except matches the calls that need no key. Empty means none.
	except string
}

// readKeyRequirement needs the API's url, headers and auth to have been read.
func (a *API) readKeyRequirement(settings layers) keyRequirement {
	// A preset requires a key only to fill its key_header. If the user has turned that
	// header off or given it a value, no key is needed.
	_, supplied := a.Headers[a.KeyHeader]
	if !settings.user.Written() && (a.KeyHeader == "" || supplied) {
		return keyRequirement{}
	}
	node := settings.effective()
	if !node.IsMap() {
		return keyRequirement{on: node.Bool()}
	}
	node.Fields("except", "except_client_credentials")
	except := a.readPaths(node.Get("except"))
	usesClientCredentials := a.Auth.OAuth2 != nil && a.Auth.OAuth2.RefreshToken == ""
	if node.Get("except_client_credentials").Bool() && usesClientCredentials {
		return keyRequirement{}
	}
	return keyRequirement{on: true, except: except}
}

func (a *API) admitMissingKey(j *job.Job) error {
	if j.Key != "" || !a.requireKey.on {
		return nil
	}
	if a.requireKey.except != "" && Covers(a.requireKey.except, methodOf(j), j.Path) {
		return nil
	}
	if a.KeyHeader == "" {
		return refuse("key", "is required: the API %s has require_key", a.Name)
	}
	return refuse("key",
		"is required, since it goes in the header %s; "+
			"give the job a key or, if these calls need none, set require_key: false for the API %s",
		a.KeyHeader, a.Name)
}
