package main

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/valkey-io/valkey-go"
)

// Two sorted sets hold everything. "seen" scores each device by its last beat, in
// Unix milliseconds. "online" orders the devices that may be online by id: in the
// order of their beats they would move between pages while someone reads them.
// The braces keep both on one node of a cluster.
var deviceKeys = []string{"{heartbeat}:v1:seen", "{heartbeat}:v1:online"}

var recordScript = valkey.NewLuaScript(`
redis.call('ZADD', KEYS[1], 'GT', ARGV[2], ARGV[1])
return redis.call('ZADD', KEYS[2], 0, ARGV[1])`)

// pageScript looks at a page of ids, and removes those that have gone offline. It
// returns where to go on, and then each online device's id and last beat.
var pageScript = valkey.NewLuaScript(`
local since, limit = tonumber(ARGV[1]), tonumber(ARGV[3])
local ids = redis.call('ZRANGEBYLEX', KEYS[2], '(' .. ARGV[2], '+', 'LIMIT', 0, ARGV[4])
local page = {#ids == tonumber(ARGV[4]) and ids[#ids] or ''}
for _, id in ipairs(ids) do
	local seen = redis.call('ZSCORE', KEYS[1], id)
	if not seen or tonumber(seen) <= since then
		redis.call('ZREM', KEYS[2], id)
	elseif #page > 2 * limit then
		page[1] = page[#page - 1]
		break
	else
		table.insert(page, id)
		table.insert(page, seen)
	end
end
return page`)

// maxOffline bounds the offline devices that one page passes over, and so the time
// for which its script holds the server.
const maxOffline = 1000

type valkeyDevices struct{ client valkey.Client }

func millis(t time.Time) string { return strconv.FormatInt(t.UnixMilli(), 10) }

func (v valkeyDevices) record(ctx context.Context, id string, at time.Time) error {
	return recordScript.Exec(ctx, v.client, deviceKeys, []string{id, millis(at)}).Error()
}

func (v valkeyDevices) lastSeen(ctx context.Context, id string) (time.Time, error) {
	command := v.client.B().Zscore().Key(deviceKeys[0]).Member(id).Build()
	score, err := v.client.Do(ctx, command).AsFloat64()
	if valkey.IsValkeyNil(err) {
		return time.Time{}, nil
	}
	return time.UnixMilli(int64(score)).UTC(), err
}

func (v valkeyDevices) page(ctx context.Context, since time.Time, after string, limit int) (found []sighting, next string, err error) {
	args := []string{millis(since), after, strconv.Itoa(limit), strconv.Itoa(limit + maxOffline)}
	reply, err := pageScript.Exec(ctx, v.client, deviceKeys, args).AsStrSlice()
	if err != nil {
		return nil, "", err
	}
	for pair := range slices.Chunk(reply[1:], 2) {
		score, err := strconv.ParseFloat(pair[1], 64)
		if err != nil {
			return nil, "", err
		}
		lastSeen := time.UnixMilli(int64(score)).UTC()
		found = append(found, sighting{ID: pair[0], LastSeen: lastSeen, Online: true})
	}
	return found, reply[0], nil
}
