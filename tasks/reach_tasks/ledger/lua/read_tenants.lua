-- Where some tenants stand.
-- In:     tenants
-- Out:    tenants, in the same order: what each has spent in this `day` and `month`, and has `reserved`
-- Uses: tenants, reservations

local found = {}
for index, tenant in ipairs(args.tenants) do
  found[index] = {day = tenants.spent(tenant, 'day'), month = tenants.spent(tenant, 'month'), reserved = reservations.all('usd|' .. tenant).amount}
end
return {tenants = some(found)}
