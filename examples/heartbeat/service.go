package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/sluice/sluice/limiter"
)

const (
	beatEvery = 5 * time.Second
	onlineFor = 2 * time.Minute

	maxBody = 1 << 10 // a beat is one short field
	maxPage = 1000
	// A limit check gives up well before a write does: it has a fallback.
	checkTimeout = 250 * time.Millisecond
	storeTimeout = 2 * time.Second
)

var validID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:-]{0,63}$`)

const idRule = "must be 1 to 64 letters, digits and any of . _ : - and begin with a letter or a digit"

// A sighting is a device's last accepted beat.
type sighting struct {
	ID       string    `json:"device_id"`
	LastSeen time.Time `json:"last_seen"`
	Online   bool      `json:"online"`
}

// A devicePage is one page of the devices that are online.
type devicePage struct {
	Devices []sighting `json:"devices"`
	Next    string     `json:"next,omitempty"`
}

// devices is where sightings are kept.
type devices interface {
	record(ctx context.Context, id string, at time.Time) error
	// lastSeen is zero for a device that was never seen.
	lastSeen(ctx context.Context, id string) (time.Time, error)
	// page returns, in order, up to limit devices whose ids follow after and that
	// were seen later than since. Unless next is empty, more may follow it.
	page(ctx context.Context, since time.Time, after string, limit int) (found []sighting, next string, err error)
}

type service struct {
	secret  secret
	beats   *limiter.Limiter
	devices devices
	log     *slog.Logger
}

func newService(key secret, limits *limiter.Store, seen devices, log *slog.Logger) (http.Handler, error) {
	beats, err := limiter.New(limiter.Config{
		Name:         "heartbeat",
		Limits:       []limiter.Limit{{Amount: 1, Period: beatEvery, Algorithm: limiter.SlidingLog}},
		Store:        limits,
		StoreTimeout: checkTimeout,
		WhenDown:     limiter.FailOpen(),
		OnStoreError: func(err error) { log.Warn("beats pass unchecked", "error", err) },
	})
	if err != nil {
		return nil, err
	}
	s := &service{secret: key, beats: beats, devices: seen, log: log}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /heartbeat", s.beat)
	routes.HandleFunc("GET /devices/{id}", s.device)
	routes.HandleFunc("GET /devices", s.online)
	return routes, nil
}

func (s *service) beat(w http.ResponseWriter, r *http.Request) {
	id, ok := readID(w, r)
	// Authenticate first, or a stranger could use up a device's beats.
	if !ok || !s.secret.authenticate(w, r, id) {
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	permit, err := s.beats.Allow(ctx, id)
	if err != nil {
		s.storeFailed(w, err)
		return
	}
	if !permit.Granted {
		seconds := int(math.Ceil(permit.RetryAfter.Seconds()))
		w.Header().Set("Retry-After", strconv.Itoa(seconds))
		fail(w, http.StatusTooManyRequests, "a device may send one beat in "+beatEvery.String())
		return
	}

	now := time.Now().UTC().Truncate(time.Millisecond)
	if err := s.devices.record(ctx, id, now); err != nil {
		refundErr := permit.Refund(ctx) // so that the device can try again at once
		s.storeFailed(w, errors.Join(err, refundErr))
		return
	}
	respond(w, http.StatusOK, sighting{ID: id, LastSeen: now, Online: true})
}

// readID returns the body's device id, or answers with what is wrong.
func readID(w http.ResponseWriter, r *http.Request) (id string, ok bool) {
	var beat struct {
		ID string `json:"device_id"`
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLarge:
		fail(w, http.StatusRequestEntityTooLarge, "the body is over "+strconv.Itoa(maxBody)+" bytes")
	case err != nil || json.Unmarshal(body, &beat) != nil:
		fail(w, http.StatusBadRequest, `the body must be JSON such as {"device_id": "sensor-1"}`)
	case !validID.MatchString(beat.ID):
		fail(w, http.StatusBadRequest, "device_id "+idRule)
	default:
		return beat.ID, true
	}
	return "", false
}

func (s *service) device(w http.ResponseWriter, r *http.Request) {
	if !s.secret.authenticate(w, r, reader) {
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	id := r.PathValue("id")
	at, err := s.devices.lastSeen(ctx, id)
	switch {
	case err != nil:
		s.storeFailed(w, err)
	case at.IsZero():
		fail(w, http.StatusNotFound, "that device was never seen")
	default:
		respond(w, http.StatusOK, sighting{ID: id, LastSeen: at, Online: time.Since(at) < onlineFor})
	}
}

func (s *service) online(w http.ResponseWriter, r *http.Request) {
	if !s.secret.authenticate(w, r, reader) {
		return
	}
	limit, err := strconv.Atoi(cmp.Or(r.FormValue("limit"), "100"))
	if err != nil || limit < 1 || limit > maxPage {
		fail(w, http.StatusBadRequest, "limit must be from 1 to "+strconv.Itoa(maxPage))
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	found, next, err := s.devices.page(ctx, time.Now().Add(-onlineFor), r.FormValue("after"), limit)
	if err != nil {
		s.storeFailed(w, err)
		return
	}
	if found == nil {
		found = []sighting{} // which is [] in JSON, and not null
	}
	respond(w, http.StatusOK, devicePage{Devices: found, Next: next})
}

func (s *service) storeFailed(w http.ResponseWriter, err error) {
	s.log.Error("the store failed", "error", err)
	fail(w, http.StatusInternalServerError, "the store failed; try again")
}

func fail(w http.ResponseWriter, status int, message string) {
	respond(w, status, map[string]string{"error": message})
}

func respond(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}
