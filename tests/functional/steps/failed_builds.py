def failed_on(cloud, server_id):
    return sorted(
        event["host"]
        for event in cloud.events(server_id)
        if event["result"] == "Error" and event.get("host")
    )
