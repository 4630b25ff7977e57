package admin

import (
	"context"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/permit"
	"github.com/sluice/sluice/internal/schedule"
)

// preview returns a call like the first that is parked in a line, and a fresh copy
// of its gates on which to try it out.
func (d *Direct) preview(ctx context.Context, api *config.API, id schedule.ID) (*permit.Request, *permit.Forecast, error) {
	request, err := d.firstCall(ctx, api, id)
	if err != nil {
		return nil, nil, err
	}
	forecast, err := d.engine.Limits.Forecast(ctx, request, 0)
	return request, forecast, err
}

// firstCall returns a call like the first that is parked in a line.
func (d *Direct) firstCall(ctx context.Context, api *config.API, id schedule.ID) (*permit.Request, error) {
	request, _, err := d.engine.Limits.Request(ctx, api, id.Key)
	if err != nil {
		return nil, err
	}
	request.Urgent = id.Urgent
	request.Endpoint = id.Endpoint
	if !request.CostVaries() {
		return request, nil
	}
	first, err := d.engine.Store.FirstParked(ctx, id)
	if err != nil {
		return nil, err
	}
	if first != nil {
		request.Method = first.Job.Method
		request.Path = first.Job.Path
		request.Costs = first.Costs(api)
	}
	return request, nil
}

// usageOfKey reads a key's own gate, and the one that it shares with the API's other keys.
func (d *Direct) usageOfKey(ctx context.Context, api *config.API, key string) (own, shared permit.Usage, err error) {
	_, forecast, err := d.preview(ctx, api, schedule.ID{API: api.Name, Key: key})
	if err != nil {
		return permit.Usage{}, permit.Usage{}, err
	}
	own, shared = forecast.Usage()
	return own, shared, nil
}
